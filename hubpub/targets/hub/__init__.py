"""Publishing to a repo on the Hub: the client, snapshots, uploads and commits."""
