"""Work that needs both the cluster and the store."""
