dnl Include this in sendmail.mc, before the MAILER lines.
dnl F=T: while filterd is down, clients get 451 and try again.
INPUT_MAIL_FILTER(`filterd', `S=unix:/run/filterd/milter.sock, F=T, T=C:30s;S:30s;R:30s;E:5m')dnl
