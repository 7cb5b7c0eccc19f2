"""All that a sensor needs: filters, protocols, sources of samples and the ZeroMQ runtime."""
