"""What a client may ask of the daemon. docs/operations.md states these to users."""

MESSAGE_SIZE = 150 * 1024 * 1024
IN_MEMORY = 256 * 1024  # a larger message is spooled to disk
RECIPIENTS = 5000
COMMAND_LENGTH = 4096
CONNECTIONS = 2000  # for each worker
DNS_SECONDS = 4  # for all look-ups of one message
