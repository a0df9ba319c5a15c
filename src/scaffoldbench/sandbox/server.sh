# shellcheck shell=bash
# The sandbox's end of the channel (see channel.py, which sets _token and _workdir).
#
# A request is two fields, each ended by NUL: "TOKEN verb" and an argument. What comes back is the output of
# commands, with lines "TOKEN word number" among it. The server never waits for a command, so it always hears a
# timeout, and the end of its input. Names start with _ to stay clear of the variables of the image.

unset BASH_ENV CDPATH TMOUT _job _relay _notice _skipped
_cat=$(type -P cat) _head=$(type -P head) _mkdir=$(type -P mkdir)
_locale="LC_ALL=${LC_ALL-}"
LC_ALL=C # so that `read` takes bytes

_say() { printf '%s %s %s\n' "$_token" "$1" "${2-0}"; }

# Fills _parent and _session, by process id. It forks nothing, so it works when the process table is full.
_list_processes() {
    local file line
    _parent=() _session=()
    for file in /proc/[0-9]*/stat; do
        line=
        read -r -d '' line <"$file"
        [[ $line ]] || continue
        set -- "${line%% *}" ${line##*) }
        _parent[$1]=$3 _session[$1]=$5
    done
}

# The job's process group, and descendants that left it, as `timeout` and `setsid` do.
_kill_job() {
    local pid ancestor
    kill -STOP -- "-$_job"
    _list_processes
    for pid in "${!_parent[@]}"; do
        ancestor=$pid
        while ((ancestor > 1 && ancestor != _job)); do ancestor=${_parent[ancestor]-0}; done
        ((ancestor == _job)) && kill -KILL -- "-$pid" "$pid"
    done
    kill -KILL -- "-$_job"
}

_kill_everything() {
    local pid
    if (($$ == 1)); then
        kill -KILL -1 # process 1 of a namespace: nothing outside the sandbox is in reach
        return
    fi
    _list_processes
    for pid in "${!_session[@]}"; do
        ((_session[pid] == $$ && pid != $$)) && kill -KILL "$pid"
    done
}

_is_usable() {
    [[ -x $BASH && -x $_cat ]] && { cd "$_workdir" || { "$_mkdir" -p "$_workdir" && cd "$_workdir"; }; }
}

# Background jobs that fill the process table would leave no command able to start.
_make_room() {
    local folder used most
    for folder in /sys/fs/cgroup /sys/fs/cgroup/pids; do
        read -r used <"$folder/pids.current" && read -r most <"$folder/pids.max" && break
    done
    (($$ == 1 && most > 0 && used + 8 + most / 16 > most)) || return
    _kill_everything
    _notice=$'[Background jobs had reached the limit on processes, and were ended.]\n'
}

# Commands write to a pipe, which a relay copies to the channel. The status is `end` if the job and its pipe
# can serve the next command too, and `left` if some process may still hold the pipe: the host then asks for
# `finish`. Takes the verb and the command.
_run() {
    if [[ $_job ]] && kill -0 "$_job"; then
        printf '%s\0%s\0' "$1" "$2" >&6
        return
    fi
    if [[ -z $_relay ]]; then
        _make_room
        exec 4> >(exec "$_cat" 6>&-)
        _relay=$!
    fi
    if (($$ == 1)); then exec 6<> <(:); fi # a pipe to the job, whose both ends are this descriptor
    _work "$1" "$2" </dev/null >&4 4>&- &
    _job=$! _notice=
}

# The job. A `script` is the harness's own, and gets no new bash.
_work() {
    trap : HUP INT TERM # outlive `kill 0`
    _verb=$1 _argument=$2
    _say start
    printf %s "$_notice"
    eval "$_locale; $_exports"
    while :; do
        if [[ $_verb == script ]]; then
            (export LC_ALL=C; eval "set --; $_argument") 2>&1 6>&-
        else
            "$BASH" --norc -c "$_argument" bash 2>&1 6>&-
        fi
        _status=$?
        set --
        (($$ == 1)) && set -- /proc/[0-9]* # supervisor, server, relay and this shell make four
        (($# == 4)) || break
        _say end $_status
        IFS= read -r -d '' _verb <&6 && [[ $_verb ]] || return 0
        IFS= LC_ALL=C read -r -d '' _argument <&6
        _say start
        [[ . -ef $_workdir ]] || builtin cd "$_workdir" # the last command may have replaced it
    done
    _say left $_status
}

# Close the pipe, so that no background job can write into a later command's output.
_finish() {
    exec 4>&-
    if [[ $_job ]]; then
        (($$ == 1)) && printf '\0' >&6 # in case it waits for a command
        wait "$_job"
    fi
    _make_room
    # Drain it, or the job would die at its next write.
    { "$_cat" <&5 >/dev/null & } 5<"/proc/$_relay/fd/0" && disown
    kill -KILL "$_relay"
    while kill -0 "$_relay"; do :; done
    _job= _relay=
}

# Takes "SIZE command". The command gets the next SIZE bytes of the channel as its input.
_feed() {
    _say start
    LC_ALL=C "$_head" -c "${1%% *}" | {
        (eval "${1#* }") 2>&1
        _status=$?
        ((_status)) && "$_cat" >/dev/null
        _say end $_status
    }
}

_serve() {
    set -m
    echo 1000 >/proc/self/oom_score_adj # when memory runs out, the supervisor goes last
    _say ready
    # Skip requests before the first `export`: they were sent to a server that has died.
    while IFS= read -r -d '' _verb && [[ $_verb != *"$_token export" ]]; do
        case ${_verb#"$_token "} in run | script | feed) _skipped=1 ;; esac
    done
    IFS= read -r -d '' _exports
    _say resumed $_skipped
    while IFS= read -r -d '' _verb; do
        IFS= read -r -d '' _argument
        case ${_verb#"$_token "} in
        export) _exports=$_argument; [[ -z $_relay ]] || _finish ;;
        run | script) if _is_usable; then _run "${_verb#* }" "$_argument"; else _say broken; fi ;;
        feed) if _is_usable; then _feed "$_argument"; else _say broken; fi ;;
        poll) [[ -z $_job ]] || kill -0 "$_job" || { wait "$_job" && _job=; } || exit 1 ;;
        kill) [[ -z $_job ]] || { _kill_job; _say left 137 >&4; } ;;
        finish) [[ -z $_relay ]] || _finish ;;
        esac
    done
    [[ -z $_job ]] || _kill_job
    exit 0
}

# The supervisor. If the server is killed, stopped or cannot fork, it clears the sandbox and starts another.
exec 2>/dev/null
trap : HUP INT TERM
set -m
while :; do
    (_serve)
    _status=$?
    _kill_everything
    ((_status)) || exit 0
    # SIGPIPE means that the host has disconnected, unless a command sent the signal.
    ((_status != 141)) || (echo) || exit 0
done
