"""Authenticate to the API server as kubectl does. This code handles credentials, so change it with care."""
