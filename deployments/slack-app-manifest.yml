# Paste this at https://api.slack.com/apps, under "Create New App" and "From a manifest".
# The app can write where it has been invited, and can read nothing.
display_information:
  name: nightbench
  description: Benchmark findings, pipeline trouble and release verdicts
features:
  bot_user:
    display_name: nightbench
    always_online: false
oauth_config:
  scopes:
    bot:
      - chat:write # messages, and replies in their threads
      - files:write # charts; not needed with `charts = 0`
      # To post by webhook, replace both with: incoming-webhook
settings:
  org_deploy_enabled: false
  socket_mode_enabled: false
  token_rotation_enabled: false
