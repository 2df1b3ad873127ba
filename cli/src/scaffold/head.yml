# Before the first run:
# 1. Make a key. Give this workflow its private half, and commit the other beside Project.toml:
#      jlkiln keygen ~/jlkiln.key
#      gh secret set JLKILN_SIGNING_KEY < ~/jlkiln.key
#      cp ~/jlkiln.pub .
#    For more safety, keep the secret in the environment jlkiln-publish, and limit that to the branch below.
<% if is_github %>
# 2. Push. Then, under Settings and Pages, deploy from the branch gh-pages. The repository must be public.
#    To publish to S3 instead, set the variables that `jlkiln init --s3` names.
<% endif %>
<% if not is_github %>
# 2. Make the bucket and the roles, and set each output of the stack as a variable of the same name, in capitals
#    with underscores: AWS_REGION, JLKILN_STORE, JLKILN_STAGING, JLKILN_BUILD_ROLE and JLKILN_PUBLISH_ROLE.
#      aws cloudformation deploy --stack-name << name >> --capabilities CAPABILITY_IAM \
#        --template-file .github/<< name >>-aws.json --parameter-overrides Bucket=NAME
<% endif %>
# 3. << machines >>
# 4. Commit jlkiln.lock, so that each run has the same Julia and packages. For other registries than General, list
#    their git addresses in the variable JLKILN_REGISTRIES.
name: << name >>

# No pull request starts this workflow: its code would run on your machines, and its images would be published.
on:
  push:
    branches: [<< branch >>]
  # The signed index expires after 90 days. A run with nothing to build renews it. GitHub stops the schedule of a
  # public repository that has had no activity for 60 days: see `expires_days` in jlkiln.toml.
  schedule:
    - cron: "17 4 1 * *"
  workflow_dispatch:

permissions: {}

concurrency: << name >>

env:
  AWS_REGION: ${{ vars.AWS_REGION || 'us-east-1' }}

jobs:
