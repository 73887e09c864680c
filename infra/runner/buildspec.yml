# The project runs the function's own image, or has its package as the source. The run's id is the
# only thing that a caller sets; the rest is read from that run's journal.
version: 0.2
phases:
  build:
    commands:
      - if [ -f bootstrap ]; then chmod -R +x bootstrap bin libexec; else cd /var/task; fi
      - ./bootstrap resume --time-limit "$TIME_LIMIT"
