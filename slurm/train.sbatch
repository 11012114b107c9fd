#!/usr/bin/env bash
# Runs a program until it is finished, through time limits, preemption and crashes.
#
#   sbatch train.sbatch RUN PROGRAM [ARGUMENT...]
#
# PROGRAM saves into the folder RUN. It exits with 0 when it is finished, with 75 when it has saved
# and wants to go on later, and with 76 when it was stopped for good. Anything else is a crash.

# ---- Site settings. Options of sbatch and variables in the environment override them. ----
#SBATCH --job-name=train
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
launcher=${SHARDKEEP_LAUNCHER:-srun}      # srun or mpirun
srun_mpi=${SHARDKEEP_SRUN_MPI:-pmix}      # one that `srun --mpi=list` shows and your MPI speaks
max_attempts=${SHARDKEEP_MAX_ATTEMPTS:-3} # in a row that commit nothing new
rank_wait=${SHARDKEEP_RANK_WAIT:-60}      # seconds that srun gives the other ranks once one has ended
# module load openmpi hdf5
# ---- End of the site settings. ----

set -u
say() { echo "train.sbatch: $*" >&2; }
# The plain id of an array's last task stands for the whole array.
job=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-${SLURM_JOB_ID:-}}
# The job's name, and all from its command on, are free text that may look like fields.
field() {
  local shown
  shown=$(scontrol show job "$job") || return
  sed -e 's/JobName=.*//' -e '/^ *Command=/,$d' <<<"${shown/"JobName=${SLURM_JOB_NAME:-/}"/}" |
    grep -m1 -oP "(^|\s)$1=\K\S+"
}
# Bash's arithmetic runs commands that it finds in a variable, so only what passes this may go there.
is_count() { [[ $1 =~ ^[1-9][0-9]{0,8}$ ]]; }
current_version() { grep -sm1 -oE '^[0-9]+' "$run/latest" || echo 0; }

chain='' # In a chain from chain.sh, the next link takes the place of a requeue.
[[ ! ${SLURM_JOB_NAME:-} =~ ^chain-[0-9]+-[0-9]+$ ]] || chain=$SLURM_JOB_NAME
cancel_links() { [[ -z $chain ]] || scancel --user="$UID" --name="$chain" --state=PENDING; }
end_for_good() {
  say "$2"
  cancel_links
  [[ -z $record ]] || rm -f "$record"
  exit "$1"
}
record=''

[[ $# -ge 2 && -n $job ]] || end_for_good 2 "usage: sbatch train.sbatch RUN PROGRAM [ARGUMENT...]"
is_count "$max_attempts" || end_for_good 2 "max_attempts must be 1 or more"
in_place=${SHARDKEEP_RESTARTS_IN_PLACE:-0} min_nodes=${SHARDKEEP_MIN_NODES:-1} # Set by no-kill.sbatch.
[[ $in_place == 0 ]] || is_count "$in_place" || end_for_good 2 "restarts_in_place must be 0 or more"
is_count "$min_nodes" || end_for_good 2 "min_nodes must be 1 or more"
spares=${SHARDKEEP_SPARE_NODES:-0}
if [[ $spares != 0 ]]; then
  is_count "$spares" || end_for_good 2 "SHARDKEEP_SPARE_NODES must be a whole number, 0 or more, and is $spares"
  ((in_place > 0)) ||
    end_for_good 2 "SHARDKEEP_SPARE_NODES needs no-kill.sbatch, with SHARDKEEP_RESTARTS_IN_PLACE above 0"
  ((SLURM_JOB_NUM_NODES - spares >= min_nodes)) || end_for_good 2 \
    "SHARDKEEP_SPARE_NODES=$spares needs --nodes=$((min_nodes + spares)) or more, and the job has $SLURM_JOB_NUM_NODES"
fi
is_count "${SHARDKEEP_TASKS_PER_NODE:-1}" || end_for_good 2 "tasks_per_node must be 1 or more"
run=$1
shift
if [[ $run == '~'* || $run == *://* || (! -d $run && -f ${run%@*}/history.json) ]]; then
  end_for_good 2 "RUN must be the path of a folder, with no ~ and no @VERSION, and is $run"
fi
[[ $run == /* ]] || run=$PWD/$run

# The ranks cannot tell scancel from a time limit, preemption or a dead node. Only Slurm can.
fate() {
  if [[ $(field Restarts || echo "$restarts") != "$restarts" ]]; then
    echo requeued
  elif [[ $(field JobState || echo RUNNING) == RUNNING ]]; then
    echo running
  elif [[ $(field Reason) =~ TimeLimit|NodeDown || $(field PreemptTime) == [0-9]* ]]; then
    echo interrupted
  else
    echo cancelled
  fi
}
# Slurm is ending the job, and may kill this script before the ranks have ended.
# shellcheck disable=SC2329
on_term() {
  case $(fate) in
    cancelled) cancel_links ;;
    interrupted) [[ -n $chain ]] || scontrol requeue "$job" ;;
  esac
}
restarts=${SLURM_RESTART_COUNT:-0} warned='' ranks_pid=''
trap 'warned=1; [[ -z $ranks_pid ]] || kill -USR1 "$ranks_pid"' USR1
trap on_term TERM

# An attempt counts from its start, since a dead node takes this script with it.
mkdir -p "$run" || end_for_good 1 "cannot create $run"
record=$run/attempts.${chain:-$job}
version=$(current_version) seen='' attempt=0
[[ ! -f $record ]] || IFS=$' \t\r' read -r seen attempt _ <"$record"
if [[ $seen != "$version" ]] || ! is_count "$attempt" || ((attempt > max_attempts)); then attempt=0; fi
give_up="giving up after $max_attempts attempts that committed nothing new"
((++attempt <= max_attempts)) || end_for_good 1 "$give_up"
echo "$version $attempt" >"$record" || end_for_good 1 "cannot write $record"

# After a resize SLURM_NTASKS is stale, and older Slurm does not tell a job when it ends.
tasks=$(field NumTasks)
is_count "$tasks" || tasks=${SLURM_NTASKS:-1}
if [[ -n ${SHARDKEEP_TASKS_PER_NODE:-} ]]; then # Set by elastic.sbatch.
  export SLURM_NTASKS_PER_NODE=$SHARDKEEP_TASKS_PER_NODE
  tasks=$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))
fi
export SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks
if end=$(SLURM_TIME_FORMAT=%s field EndTime) && [[ $end =~ ^[0-9]+$ ]]; then
  export SLURM_JOB_END_TIME=$end
fi
[[ $launcher =~ ^(srun|mpirun)$ ]] || end_for_good 2 "the launcher must be srun or mpirun, and is $launcher"
if [[ $launcher == mpirun ]]; then
  unset SLURM_GPUS # The srun that starts its daemons would ask for all GPUs on the other nodes alone.
  # It would bind all threads of a rank to one core.
  [[ ${SLURM_CPUS_PER_TASK:-1} == 1 ]] ||
    export PRTE_MCA_hwloc_default_binding_policy=${PRTE_MCA_hwloc_default_binding_policy:-none}
fi

# The warning reaches every process of a task, and would kill a script around the program. So they
# all start out ignoring it, unless one names it: a shell cannot trap what it was started ignoring.
usr1=ignore
if [[ $* == *USR1* ]] || grep -qsI USR1 -- "$(command -v -- "$1")" "${2:-/dev/null}"; then
  usr1=leave
fi

# run_task FOLDER ignore|leave JOB PROGRAM...: each task is this function, in a bash of its own. It puts
# a file in FOLDER if the program exits with 0. Unless JOB is empty it notes a stop there too, and
# tells JOB's script of a crash. Launchers signal a task's every process, so it has nothing to pass on.
# shellcheck disable=SC2329
run_task() {
  export SHARDKEEP_EXIT_FILE=$1/exit SHARDKEEP_TASK_PID=$$
  if [[ $2 == ignore ]]; then trap '' USR1; else trap : USR1; fi
  trap 'task_got_term=1' TERM
  exec {task_pipe}<> <(:) # The program's processes inherit it.
  (exec -- "${@:4}")
  local code=$? readable
  if ((code == 0)); then
    trap '' TERM USR1
    mktemp "$1/task.XXXXXXXX" >/dev/null
  elif ((code == 143)); then
    # TERM may have ended only a script around the program, which is still saving. If that TERM was
    # Slurm's, it comes here too, perhaps a moment later.
    exec {readable}<"/dev/fd/$task_pipe" {task_pipe}>&-
    while read -r -t 5 -u "$readable"; (($? > 128)) && [[ -n ${task_got_term:-} ]]; do :; done
  fi
  [[ -n $3 && $code != 0 && -z ${task_got_term:-} ]] || exit "$code"
  trap '' TERM USR1
  if ((code == 75 || code == 76)); then
    : >>"$1/stopped"
  elif (set -o noclobber && echo "$code $SLURM_STEP_ID" >"$1/crashed") 2>/dev/null; then
    # Only the first task to crash gets here, so thousands of them do not flood the controller.
    timeout 5 scancel --batch --signal=USR2 "$3"
  fi
  exit "$code"
}

# A task has crashed, and the others would wait for it until srun's --wait is over. Ends them, unless
# the program was ending anyway: then they may be completing a save, and their exit codes count.
# srun's own --kill-on-bad-exit takes 75 for a crash, and lets ranks that catch TERM live for KillWait.
# shellcheck disable=SC2329
on_crash() {
  local tenths first_code step
  # Where all ranks fail together, one of them has yet to say why.
  for ((tenths = 0; tenths < 10; ++tenths)); do
    kill -0 "$ranks_pid" 2>/dev/null || return 0
    sleep 0.1
  done
  touch -c "$ends" # This host may have an old listing in its cache.
  [[ -f $ends/crashed ]] && read -r first_code step <"$ends/crashed" || return 0
  is_count "$first_code" && [[ $step =~ ^[0-9]+$ ]] || return 0
  [[ -z $(find "$ends" -name 'task.*' -o -name stopped) ]] || return 0
  ! stop_is_requested && [[ $(fate) == running ]] || return 0
  say "a task has failed with exit code $first_code; ending the others"
  crash_code=$first_code
  scancel --signal=KILL "$job.$step"
}

# The launcher's 0 proves nothing: mpirun exits with it when it has lost a host, and a script around
# the program may drop the program's code. Corrects `code` by what the tasks have left in a folder.
check_end() {
  local tries ended said
  [[ -d $run ]] || end_for_good 1 "$run is gone, so nothing shows whether the program has finished"
  for tries in 2 1 0; do
    touch -c "$1" # This host may have an old listing in its cache.
    ended=$(find "$1" -name 'task.*' | wc -l)
    ((ended < tasks && tries > 0)) || break
    sleep 1
  done
  # By shardkeep, in the process that opened the run last, or else in any that has failed before.
  said=$(cat "$1/exit" 2>/dev/null || grep -rhvx 0 "$1" | sort | head -1)
  if ((ended < tasks)); then
    say "$launcher exited with 0, but only $ended of $tasks tasks did"
    code=1
  elif is_count "$said"; then
    say "the program exited with $said, which a script around it did not pass on"
    code=$said
  elif [[ $said == running ]]; then
    say "the program was killed or left by _exit, and a script around it exited with 0"
    code=1
  fi
}

# Runs the program once, and sets `code`.
launch() {
  local launcher_words=(mpirun -n "$tasks") tenths owed=$warned
  # If srun killed the other ranks as soon as one had exited with 75, the exit code would be theirs.
  [[ $launcher == mpirun ]] || launcher_words=(srun --mpi="$srun_mpi" --ntasks="$tasks"
    --kill-on-bad-exit=0 --wait="$rank_wait" ${nodelist:+"--nodelist=$nodelist"}
    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"})
  rm -rf "$record".ends.* # Of a start that was killed.
  ends=$(mktemp -d "$record.ends.XXXXXX") || end_for_good 1 "cannot write in $run"
  crash_code=''
  say "job $job, restart $restarts: $tasks tasks on $SLURM_JOB_NUM_NODES nodes"
  "${launcher_words[@]}" bash -c "$(declare -f run_task)"$'\nrun_task "$@"\n' shardkeep \
    "$ends" "$usr1" "$job_to_tell" "$@" &
  ranks_pid=$!
  # A trap interrupts `wait`. Only the last one has the launcher's own exit code.
  for ((tenths = 1; ; ++tenths)); do
    kill -0 "$ranks_pid" 2>/dev/null || break
    # The program may not have been listening yet, and a launcher that is just starting would die.
    if [[ -n $owed || (-n $warned && $usr1 == ignore) ]]; then
      sleep 0.1
      ((tenths % 50 != 0)) || { owed='' && kill -USR1 "$ranks_pid"; }
    else
      wait "$ranks_pid"
    fi
  done
  wait "$ranks_pid"
  code=${crash_code:-$?} ranks_pid='' # After on_crash, srun has the code of the ranks that were killed.
  ((code != 0)) || check_end "$ends"
  rm -rf "$ends"
}

# Notes the job's nodes, and how many tasks each has room for. Slurm writes 2,2,2,1 as 2(x3),1.
list_nodes() {
  local node count
  while read -r node count; do
    all_nodes+=("$node")
    room_of[$node]=${SHARDKEEP_TASKS_PER_NODE:-${count:-1}}
    ((all_room += ${room_of[$node]}))
  done < <(paste -d ' ' <(scontrol show hostnames "$SLURM_JOB_NODELIST") \
    <(tr , '\n' <<<"${SLURM_TASKS_PER_NODE:-}" |
      awk -F '[(x)]+' '{ for (i = 0; i < ($2 == "" ? 1 : $2); ++i) print $1 }'))
}
# tasks_on NODE...: prints their share of the job's tasks, which is at least one for each.
tasks_on() {
  local node room=0 share
  for node; do ((room += ${room_of[$node]})); done
  share=$((all_tasks * room / all_room))
  echo $((share > $# ? share : $#))
}
# Makes the next launch use these nodes.
use_nodes() {
  local node counts=()
  nodes=("$@")
  for node; do counts+=("${room_of[$node]}"); done
  tasks=$(tasks_on "$@")
  ((tasks <= full_tasks)) || tasks=$full_tasks # A spare may be larger than the node that it replaces.
  nodelist=$(IFS=, && echo "$*")
  SLURM_TASKS_PER_NODE=$(IFS=, && echo "${counts[*]}")
  export SLURM_JOB_NODELIST=$nodelist SLURM_NODELIST=$nodelist SLURM_TASKS_PER_NODE
  export SLURM_JOB_NUM_NODES=$# SLURM_NNODES=$# SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks
}
# among|except LINES: filters the lines of standard input.
among() { grep -xFf <(echo "$1"); }
except() { grep -vxFf <(echo "$1"); }
# Prints the nodes on standard input that answer. Slurm takes minutes to give a silent node up.
answering() {
  among "$(scontrol show hostnames "$(field NodeList)")" | xargs -P 64 -I NODE timeout -k 1 15 \
    srun --mpi=none --overlap --quiet --nodes=1 --ntasks=1 --nodelist=NODE echo NODE
}
# Makes the next launch use the nodes that are left, which have the local saves, and as many others as
# it takes to reach the full size. Fails if those are too few.
use_nodes_left() {
  local all used answers node chosen
  unset SLURM_GPUS # Each srun would ask for all of the job's GPUs, on fewer nodes.
  all=$(printf '%s\n' "${all_nodes[@]}") used=$(printf '%s\n' "${nodes[@]}")
  if ((tasks < full_tasks)); then
    answers=$(answering <<<"$all")
  else # A silent spare must not hold up a start that does not need it.
    answers=$(answering <<<"$used")
    [[ -z $(except "$answers" <<<"$used") ]] || answers+=$'\n'$(except "$used" <<<"$all" | answering)
  fi
  mapfile -t chosen < <(among "$answers" <<<"$used")
  for node in $(except "$used" <<<"$all" | among "$answers"); do
    (($(tasks_on "${chosen[@]}") < full_tasks)) || break
    say "taking $node into use"
    chosen+=("$node")
  done
  ((${#chosen[@]} >= min_nodes)) || return
  mapfile -t chosen < <(among "$(printf '%s\n' "${chosen[@]}")" <<<"$all") # In Slurm's order.
  use_nodes "${chosen[@]}"
}
stop_is_requested() { [[ $run/stop.request -nt $record ]]; }
stop_is_asked() { [[ $code == 76 ]] || stop_is_requested; }

declare -A room_of
all_nodes=() all_room=0 all_tasks=$tasks nodelist=''
if ((in_place > 0)); then
  list_nodes
  ((${#all_nodes[@]} > spares)) || end_for_good 1 "scontrol does not list the nodes $SLURM_JOB_NODELIST"
  # The spares are the last nodes, so that rank 0 stays on the first, beside this script.
  nodes=("${all_nodes[@]:0:${#all_nodes[@]}-spares}")
  full_tasks=$(tasks_on "${nodes[@]}")
fi
if ((spares > 0)); then
  say "spare nodes: ${all_nodes[*]:${#nodes[@]}}"
  unset SLURM_GPUS # srun would ask for the spares' GPUs too.
  use_nodes "${nodes[@]}"
fi
job_to_tell='' # mpirun ends the other ranks by itself.
if [[ $launcher == srun ]] && ((in_place > 0)); then
  job_to_tell=$job
  trap on_crash USR2
fi
unset SLURM_NO_KILL # It would keep a step alive that has lost a node.
for ((in_a_row = 0; ; ++in_a_row)); do
  before=$(current_version)
  launch "$@"
  [[ $(current_version) == "$before" ]] || in_a_row=0
  ((code != 0 && code != 75 && in_a_row < in_place)) || break
  if stop_is_asked || [[ $(fate) != running ]] || ! use_nodes_left; then break; fi
  say "exit code $code; starting again in place"
done

((code != 0)) || end_for_good 0 "finished"
# `shardkeep stop` holds even if the program has failed since.
! stop_is_asked || end_for_good "$code" "stopped by the operator"
case $(fate) in
  cancelled) end_for_good "$code" "cancelled" ;;
  requeued) say "exit code $code; the job is requeued" && exit "$code" ;;
esac
if ((attempt == max_attempts)) && [[ $(current_version) == "$version" ]]; then
  end_for_good "$code" "exit code $code; $give_up"
fi
if [[ -n $chain ]]; then
  say "exit code $code; the next link goes on, if there is one"
else
  say "exit code $code; requeueing"
  scontrol requeue "$job" || say "could not requeue; submit again, or use chain.sh"
fi
exit "$code"
