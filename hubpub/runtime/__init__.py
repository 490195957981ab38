"""What any long command needs: temporary space, threads, progress, a cache and option types."""
