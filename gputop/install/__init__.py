"""Put gputop into a cluster: the files that it ships, the values that suit a cluster, and Helm."""
