"""The back end that runs containers with crun or runc."""
