"""The bytes of a message: header fields, MIME parts, the scored excerpt, mailboxes."""
