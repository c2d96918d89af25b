require ["fileinto", "mailbox"];

# Delivery is not a move, so filterd does not learn from its own verdict.
if header :is "X-Spam-Flag" "YES" {
    fileinto :create "Junk";
    stop;
}
