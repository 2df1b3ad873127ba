# Before the first run:
# 1. Run `jlkiln keygen ~/jlkiln.key`. Commit ~/jlkiln.pub beside Project.toml. Put the text of the private key in the
#    secret JLKILN_SIGNING_KEY of an environment called jlkiln-publish, and limit that to the branch below.
# 2. Set the variables JLKILN_STORE, such as s3://bucket/images, and JLKILN_STAGING, a private s3:// address.
# 3. For AWS, set the variables AWS_REGION, JLKILN_BUILD_ROLE (may write staging and read the store) and
#    JLKILN_PUBLISH_ROLE (may write both). Both roles trust GitHub's OIDC provider, so no AWS key is stored.
# 4. %MACHINES%
name: %NAME%

# No pull request starts this workflow: its code would run on your machines, and its images would be published.
on:
  push:
    branches: [%BRANCH%]
  # The signed index expires after 90 days. A run with nothing to build renews it. GitHub stops the schedule of a
  # public repository that has had no activity for 60 days: see `expires_days` in jlkiln.toml.
  schedule:
    - cron: "17 4 1 * *"
  workflow_dispatch:

permissions: {}

concurrency: %NAME%

env:
  AWS_REGION: ${{ vars.AWS_REGION || 'us-east-1' }}

jobs:
