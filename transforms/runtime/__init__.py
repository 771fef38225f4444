"""The state that the launcher and the workers share: the build spec, paths, the token cache, leases and progress."""
