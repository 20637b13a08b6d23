"""From the socket to a handler: gRPC, threads, authentication and admission control."""
