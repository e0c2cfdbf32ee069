"""Join a node's raw data into usage per pod and per slice. No I/O."""
