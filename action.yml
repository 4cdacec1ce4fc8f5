name: Hutch
description: Run an agent or the project's checks in an environment, and publish the branch and a report

inputs:
  prompt:
    description: A task for the model or the agent. Without one, only the checks run.
    default: ""
  agent:
    description: codex, claude, gemini, opencode, goose or a command line. By default, the config's model.
    default: ""
  check:
    description: Whether to run the config's checks, and fail if one does.
    default: "true"
  push:
    description: Whether to push the branch and its records. The job needs write access to contents.
    default: "true"
  trust:
    description: >-
      Whether to grant what the checked-out config asks for, such as secrets.
      Never set this for a commit that strangers can write.
    default: "false"
  name:
    description: The environment's id, which also names the branch and the report.
    default: ci-${{ github.run_id }}-${{ github.run_attempt }}

outputs:
  branch:
    description: The branch that was pushed.
    value: ${{ steps.publish.outputs.branch }}
  report:
    description: The path of the HTML report.
    value: ${{ steps.publish.outputs.report }}

runs:
  using: composite
  steps:
    - name: Install Hutch
      shell: bash
      run: |
        "$GITHUB_ACTION_PATH/scripts/setup"
        mkdir -p "$RUNNER_TEMP/hutch-bin"
        ln -sf "$GITHUB_ACTION_PATH/.venv/bin/hutch" "$RUNNER_TEMP/hutch-bin/hutch"
        echo "$RUNNER_TEMP/hutch-bin" >>"$GITHUB_PATH"

    # Only on GitHub's machines, which are thrown away. Elsewhere `hutch doctor` prints a narrower fix.
    - name: Allow user namespaces
      if: runner.environment == 'github-hosted'
      shell: bash
      run: sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0

    - name: Create the environment
      id: create
      shell: bash
      env:
        HUTCH_JOB_NAME: ${{ inputs.name }}
        HUTCH_JOB_TRUST: ${{ inputs.trust }}
      run: |
        if [[ $HUTCH_JOB_TRUST == true ]]; then hutch trust --yes; fi
        hutch create --name="$HUTCH_JOB_NAME" -- "$GITHUB_WORKFLOW"

    - name: Run the agent
      if: inputs.prompt != ''
      shell: bash
      env:
        HUTCH_JOB_NAME: ${{ inputs.name }}
        HUTCH_JOB_AGENT: ${{ inputs.agent }}
        HUTCH_JOB_PROMPT: ${{ inputs.prompt }}
      run: |
        hutch run --env="$HUTCH_JOB_NAME" ${HUTCH_JOB_AGENT:+"--agent=$HUTCH_JOB_AGENT"} -- "$HUTCH_JOB_PROMPT"

    - name: Run the checks
      if: inputs.check == 'true'
      shell: bash
      env:
        HUTCH_JOB_NAME: ${{ inputs.name }}
      run: hutch check "$HUTCH_JOB_NAME"

    - name: Publish the branch and write the report
      id: publish
      if: always() && steps.create.outcome == 'success'
      shell: bash
      env:
        HUTCH_JOB_NAME: ${{ inputs.name }}
        HUTCH_JOB_PUSH: ${{ inputs.push }}
      run: |
        report=$(hutch report "$HUTCH_JOB_NAME" --output "$RUNNER_TEMP/$HUTCH_JOB_NAME.html")
        echo "report=$report" >>"$GITHUB_OUTPUT"
        if [[ $HUTCH_JOB_PUSH == true ]]; then
          hutch push "$HUTCH_JOB_NAME" --yes
          echo "branch=hutch/$HUTCH_JOB_NAME" >>"$GITHUB_OUTPUT"
        fi

    - name: Upload the report
      if: always() && steps.publish.outputs.report != ''
      uses: actions/upload-artifact@v4
      with:
        name: hutch-${{ inputs.name }}
        path: ${{ steps.publish.outputs.report }}
