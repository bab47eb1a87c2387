"""The `lobes` command."""
