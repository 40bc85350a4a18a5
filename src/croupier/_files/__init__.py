"""What token files and shards share: finding files, reading them, and keeping their scans."""
