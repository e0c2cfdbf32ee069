"""Simulated sources and a simulated cluster, behind the interfaces of the real ones."""
