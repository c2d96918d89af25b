require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment"];

# Throwing junk away, or sorting it into other junk, says nothing new about it.
if environment :matches "imap.mailbox"
        ["*Trash", "*Trash.*", "*Trash/*", "*Deleted*", "Bin", "*Junk*", "*Spam*"] {
    stop;
}
pipe :copy "filterd-report" ["ham"];
