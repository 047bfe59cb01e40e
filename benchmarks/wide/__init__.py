"""Every command and form of request or event, on small and large inputs."""
