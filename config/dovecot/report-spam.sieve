require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment"];

# A client's own rule or an upload of old mail would only hand filterd its own verdict back.
if allof (environment :is "imap.cause" "APPEND", header :is "X-Spam-Flag" "YES") {
    stop;
}
pipe :copy "filterd-report" ["spam"];
