# The project runs the function's own image, or has its package as the source. The id of its work is the
# only thing that a caller sets; the rest is read from the store.
version: 0.2
phases:
  build:
    commands:
      - if [ -f bootstrap ]; then chmod -R +x bootstrap bin libexec; else cd /var/task; fi
      - ./bootstrap ${command} --time-limit "$TIME_LIMIT"
