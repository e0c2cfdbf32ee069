"""Build a live Fleet from the cluster's nodes and pods and from the feeds' GPU readings."""
