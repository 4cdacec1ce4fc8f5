# For .gitlab-ci.yml. Set these variables in the project's settings:
#   HUTCH_SOURCE  the git URL of Hutch
#   PUSH_URL      this repository's URL, with a token that may write to it (masked, protected)
# Give TASK when starting the pipeline; without it only the checks run.
hutch:
  # A shell executor on Debian or Ubuntu, or a Docker one with the options in docs/runners.md.
  tags: [hutch]
  rules:
    - if: $CI_PIPELINE_SOURCE == "web"
  variables:
    GIT_DEPTH: "0"
    HUTCH_JOB_NAME: ci-$CI_JOB_ID
  before_script:
    # The jobs of a machine share one copy, since the worker outlives the job that starts it.
    - source=${XDG_CACHE_HOME:-$HOME/.cache}/hutch-source
    - mkdir -p "$source"
    - |
      flock --close "$source" sh -ec '
        cd "$1"
        git init --quiet
        git fetch --quiet --depth 1 "$2"
        git checkout --quiet --force FETCH_HEAD
        scripts/setup
      ' sh "$source" "$HUTCH_SOURCE"
    - hutch() { "$source/.venv/bin/hutch" "$@"; }
  script:
    - hutch trust --yes
    - hutch create --name="$HUTCH_JOB_NAME" "Pipeline $CI_PIPELINE_ID"
    - status=0
    - if [ -n "$TASK" ]; then hutch run --env="$HUTCH_JOB_NAME" -- "$TASK" || status=$?; fi
    - hutch check "$HUTCH_JOB_NAME" || status=$?
    - hutch report "$HUTCH_JOB_NAME" --output hutch-report.html
    - hutch push "$HUTCH_JOB_NAME" --yes --remote "$PUSH_URL"
    - hutch delete --force "$HUTCH_JOB_NAME"
    - exit $status
  artifacts:
    when: always
    paths: [hutch-report.html]
