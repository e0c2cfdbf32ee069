"""The actions that change the cluster. Each gathers what its plan needs, runs it and checks the result."""
