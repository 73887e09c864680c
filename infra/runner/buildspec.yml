# The project's source is the function's own package. The run's id is the only thing that a
# caller sets; the rest is read from that run's journal.
version: 0.2
phases:
  build:
    commands:
      - chmod -R +x bootstrap bin libexec
      - ./bootstrap resume --time-limit "$TIME_LIMIT"
