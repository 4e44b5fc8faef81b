"""The object store, and the logs and blobs kept in it."""
