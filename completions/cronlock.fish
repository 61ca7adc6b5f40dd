# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_cronlock_global_optspecs
    string join \n h/help V/version
end

function __fish_cronlock_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_cronlock_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_cronlock_using_subcommand
    set -l cmd (__fish_cronlock_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c cronlock -n "__fish_cronlock_needs_command" -s h -l help -d 'Print help'
complete -c cronlock -n "__fish_cronlock_needs_command" -s V -l version -d 'Print version'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "run" -d 'Run a command on one host only, and never twice at once'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "rerun" -d 'Run this host\'s crontab line for a job now, as cron would'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "status" -d 'Show what is running where, how each job last ended, and what needs attention'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "watch" -d 'Send one alert for each job or host that has failed or recovered'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "hosts" -d 'List the hosts that call cronlock, and show where they differ'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "history" -d 'List runs, newest first'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "logs" -d 'Print the output that `run --capture` kept'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "stop" -d 'End a running job, on whichever host has it'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "pause" -d 'Make every host skip a job, or all jobs'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "resume" -d 'Let a job run again after `pause` or --breaker has paused it'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "drain" -d 'Make a host take no new work, while the others carry on'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "undrain" -d 'Let a drained host take work again'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "forget" -d 'Remove a job\'s records, or forget that one firing or id has run'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "check" -d 'Inside a job: exit 0 if it still holds its lock, and 76 if not'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "doctor" -d 'Check the settings, the backend, the clocks and the hosts'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "serve" -d 'Serve a dashboard, /api, /metrics and /healthz'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "init" -d 'Test a store, and write the config file that names it'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "migrate" -d 'Move a namespace to another store'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "crontab" -d 'Put a crontab\'s lines under the lock, take them out, or check them'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "manual" -d 'Print a man page, or install them all'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "completions" -d 'Print the completions for a shell'
complete -c cronlock -n "__fish_cronlock_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -s k -l key -d 'The job\'s name [default: derived from the command]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -s c -l command -d 'Run this text with /bin/sh, all of it under the lock' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l schedule -d 'Run once each time that this cron expression is due' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l tz -d 'The time zone of --schedule [default: the one that cron fires by, or the host\'s]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l max-late -d 'Skip a firing that is older than this' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l id -d 'Run until it has succeeded once for this text' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l after -d 'Run only after the job with this key has succeeded; may be repeated' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l tick -d 'Run for this past firing, unless it has been run' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l ttl -d 'How long the lock outlasts a host that died [default: half the job\'s period, from 60s to 5m]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l timeout -d 'End the job after this long, and exit 124' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l kill-after -d 'The time between TERM and KILL when the job is ended' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l on-lost -d 'What to do with the job if the lock is lost' -r -f -a "kill\t'End it, and exit 76'
continue\t'Let it run on, though another copy may start'"
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l on-unavailable -d 'What to do if the store does not answer' -r -f -a "fail\t'Do not run, and exit 69'
run\t'Run without the lock, as every other host will'"
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l hold -d 'Keep the lock for at least this long after the start, even if the job ends sooner' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l wait -d 'Wait for the lock instead of skipping' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l slots -d 'Let up to N run at once' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l shards -d 'Split the job into N parts, or into named ones such as eu,us' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l parallel -d 'Run up to P shards at a time on this host' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l retries -d 'Run a failed job up to N more times, keeping the lock' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l retry-delay -d 'The pause before the first retry, which then doubles' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l breaker -d 'Pause the job on all hosts after N failed runs in a row' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l breaker-cooldown -d 'How long a pause by --breaker lasts, before one trial run' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l jitter -d 'Start after a random delay of up to this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l prefer -d 'Give this host a head start; repeat it to put several in order' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l head-start -d 'The lead of each host over the next, for --prefer and --rotate' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l skip-code -d 'The exit code of a skip' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l done-code -d 'The exit code of a skip whose firing or id has already succeeded [default: --skip-code]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l log-format -d 'The form of cronlock\'s own messages; json gives every event' -r -f -a "text\t''
json\t''"
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l keep-runs -d 'How many runs of this key to keep [default: 100]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l grace -d 'Count the job as overdue if no host has called it this long after a firing' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l alert-after -d 'Alert only after N failures in a row [default: 1]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l warn-after -d 'Alert when a run takes longer than this, but let it go on' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l ping -d 'Report the start and the exit status, as healthchecks.io expects' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l on-failure -d 'Run this text with /bin/sh after a run that failed or could not start' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l dry-run -d 'Say whether the job would run and for which firing, and change nothing'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -s h -l help -d 'Print help (all options with --help)'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l lock-only -d 'Keep runs from overlapping, but let every host run the job, even under cron'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l same-host -d 'Run on the host that ran the job named by --after'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l force -d 'Run even if the firing or id has already run, or the job is paused'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l replace -d 'Stop the run that has the lock, wait until it has ended, then run'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l overlap -d 'Run each firing once, even while earlier firings are still running'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l shared -d 'Run beside other --shared runs, but never beside a run without it'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l failover -d 'Run the job again on another host if its host dies'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l keep-running -d 'Keep one copy running in the fleet, and start it again when it exits'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l rotate -d 'Give a head start to the host that ran the job longest ago'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -s q -l quiet -d 'Print errors only'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -s v -l verbose -d 'Print each step, and under cron each skip too'
complete -c cronlock -n "__fish_cronlock_using_subcommand run" -l capture -d 'Also store the last 64 KiB of output, for `cronlock logs`'
complete -c cronlock -n "__fish_cronlock_using_subcommand rerun" -l tick -d 'The firing to run it for [default: the latest]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand rerun" -l line -d 'The crontab line to run, if several lines have the key or none does' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand rerun" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l check -d 'Show only what needs attention, and exit 1 if anything does'
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -l prometheus -d 'Print metrics, for Prometheus\'s textfile collector'
complete -c cronlock -n "__fish_cronlock_using_subcommand status" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l notify -d 'Post each message here as JSON, for Slack, Mattermost, Google Chat or a program' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l on-event -d 'Run this text with /bin/sh, with the same JSON on its standard input' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l remind -d 'Repeat what is still wrong after this long [default: never]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l ping -d 'Get this URL after each pass that went well, so that a service notices when they stop' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l grace -d 'Alert when this host, or the first run of a new line here, is this late [default: 6m]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l settle -d 'Wait until an event is this old, and look again before sending it' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand watch" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l forget -d 'Stop expecting this host, as it has left the fleet' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand hosts" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l since -d 'Only runs that started within this duration, or since this UTC date or RFC 3339 time' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -s n -l limit -d 'List at most N runs [default: all of one key, or 100 of all keys]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l node -d 'Only runs on this host' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l failed -d 'Only runs that failed, timed out, lost their lock or died, and firings that did not run'
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand history" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l attempt -d 'Of a run with retries, show this attempt [default: the last]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -s f -l follow -d 'Go on printing until the run ends; with no RUN_ID, take the latest that is running'
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand logs" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l timeout -d 'Exit 124 if the job is not gone after this long [default: wait until it is]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand stop" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l for -d 'Lift the pause after this long [default: only by `cronlock resume`]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l reason -d 'Why, for whoever finds the job paused' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l all -d 'Pause every job in the namespace, also those that have not run yet'
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand pause" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l all -d 'Lift the pause of `cronlock pause --all`. A job with a pause of its own stays paused'
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand resume" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l timeout -d 'Give up waiting after this long, with exit 124. The host stays drained' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l wait -d 'Return only once its jobs have ended'
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand drain" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand undrain" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l idle -d 'Remove every key that has not been used for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l id -d 'Forget only that this id has succeeded, so that it can run again' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l tick -d 'Forget only that this firing has run, so that it can run again' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l dry-run -d 'With --idle: list the keys, and remove nothing'
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand forget" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand check" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand check" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand check" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand check" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand check" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand check" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand check" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand check" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand doctor" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l listen -d 'The address and port to listen on. Any but loopback needs --auth-file' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l auth-file -d 'Ask visitors for the password on the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l allow-host -d 'Also answer requests for this host name, such as a reverse proxy\'s' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l timeout -d 'Report the backend as down when it has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -l allow-actions -d 'Let visitors pause, resume and stop jobs, and drain hosts. Needs --auth-file'
complete -c cronlock -n "__fish_cronlock_using_subcommand serve" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand init" -l config -d 'Write this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand init" -l group -d 'Let this group read the file, and no other user' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand init" -l namespace -d 'Keep these keys apart from others in the same store, such as staging\'s' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand init" -l password-file -d 'Have the password read from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand init" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand init" -l force -d 'Change the backend in a config file that exists. Its other settings stay, and FILE.old is a copy'
complete -c cronlock -n "__fish_cronlock_using_subcommand init" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l to -d 'The new backend. Give it three or more times for a quorum' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l to-fallback -d 'A fallback of the new backend' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l to-password-file -d 'Read the new backend\'s password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l backend -d 'Where locks are kept [default: local, this host only]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l fallback -d 'Also lock here, and go on while either store is down' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l namespace -d 'Keep these keys apart from others in the same store' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l password-file -d 'Read the password from the first line of this file' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l connect-timeout -d 'Give up on a store that has not answered for this long' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l node -d 'The name of this host [default: its host name]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l config -d 'Read this config file and no other' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand migrate" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and not __fish_seen_subcommand_from wrap unwrap check" -s h -l help -d 'Print help'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and not __fish_seen_subcommand_from wrap unwrap check" -f -a "wrap" -d 'Rewrite lines so that the whole command runs under the lock'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and not __fish_seen_subcommand_from wrap unwrap check" -f -a "unwrap" -d 'Undo wrap, by default on every line that it wrote'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and not __fish_seen_subcommand_from wrap unwrap check" -f -a "check" -d 'Report what would make a job run twice, or not at all'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l user -d 'Whose crontab it is; generated keys depend on the name [default: yours]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l cron -d 'The cron that reads it [default: the usual one for this host]' -r -f -a "debian\t''
cronie\t''
busybox\t''
supercronic\t''
systemd-cron\t''"
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l line -d 'The line with this number; may be repeated' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l match -d 'The lines that contain this text; may be repeated' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l cronlock -d 'The absolute path of cronlock to write [default: this program\'s]' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l system -d 'Lines have a user field, as is assumed in /etc/crontab and /etc/cron.d'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l all -d 'Every line that it is safe to change'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l diff -d 'Print the change instead of the new crontab'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -l write -d 'Apply the change, with a backup in ~/.local/state/cronlock/backups'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from wrap" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -l user -d 'Whose crontab it is; generated keys depend on the name [default: yours]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -l cron -d 'The cron that reads it [default: the usual one for this host]' -r -f -a "debian\t''
cronie\t''
busybox\t''
supercronic\t''
systemd-cron\t''"
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -l line -d 'The line with this number; may be repeated' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -l match -d 'The lines that contain this text; may be repeated' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -l system -d 'Lines have a user field, as is assumed in /etc/crontab and /etc/cron.d'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -l all -d 'Every line that it is safe to change'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -l diff -d 'Print the change instead of the new crontab'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -l write -d 'Apply the change, with a backup in ~/.local/state/cronlock/backups'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from unwrap" -s h -l help -d 'Print help'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from check" -l user -d 'Whose crontab it is; generated keys depend on the name [default: yours]' -r
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from check" -l cron -d 'The cron that reads it [default: the usual one for this host]' -r -f -a "debian\t''
cronie\t''
busybox\t''
supercronic\t''
systemd-cron\t''"
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from check" -l system -d 'Lines have a user field, as is assumed in /etc/crontab and /etc/cron.d'
complete -c cronlock -n "__fish_cronlock_using_subcommand crontab; and __fish_seen_subcommand_from check" -s h -l help -d 'Print help'
complete -c cronlock -n "__fish_cronlock_using_subcommand manual" -l into -d 'Write every page under this folder, such as ~/.local/share/man' -r -F
complete -c cronlock -n "__fish_cronlock_using_subcommand manual" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand manual" -s h -l help -d 'Print help'
complete -c cronlock -n "__fish_cronlock_using_subcommand completions" -l json -d 'Print a JSON array of objects'
complete -c cronlock -n "__fish_cronlock_using_subcommand completions" -s h -l help -d 'Print help'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "run" -d 'Run a command on one host only, and never twice at once'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "rerun" -d 'Run this host\'s crontab line for a job now, as cron would'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "status" -d 'Show what is running where, how each job last ended, and what needs attention'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "watch" -d 'Send one alert for each job or host that has failed or recovered'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "hosts" -d 'List the hosts that call cronlock, and show where they differ'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "history" -d 'List runs, newest first'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "logs" -d 'Print the output that `run --capture` kept'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "stop" -d 'End a running job, on whichever host has it'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "pause" -d 'Make every host skip a job, or all jobs'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "resume" -d 'Let a job run again after `pause` or --breaker has paused it'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "drain" -d 'Make a host take no new work, while the others carry on'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "undrain" -d 'Let a drained host take work again'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "forget" -d 'Remove a job\'s records, or forget that one firing or id has run'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "check" -d 'Inside a job: exit 0 if it still holds its lock, and 76 if not'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "doctor" -d 'Check the settings, the backend, the clocks and the hosts'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "serve" -d 'Serve a dashboard, /api, /metrics and /healthz'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "init" -d 'Test a store, and write the config file that names it'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "migrate" -d 'Move a namespace to another store'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "crontab" -d 'Put a crontab\'s lines under the lock, take them out, or check them'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "manual" -d 'Print a man page, or install them all'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "completions" -d 'Print the completions for a shell'
complete -c cronlock -n "__fish_cronlock_using_subcommand help; and not __fish_seen_subcommand_from run rerun status watch hosts history logs stop pause resume drain undrain forget check doctor serve init migrate crontab manual completions help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
