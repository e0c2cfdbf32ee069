"""Why a pod waits, or what holds it back."""
