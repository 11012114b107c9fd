#!/usr/bin/env bash
# Runs a command beside a private Slurm, in a network namespace that has only loopback.
#
# The partitions `one` and `one-urgent` have a node that is named after this host, which mpirun
# needs. `many` and `many-urgent` have n1 to n3. The urgent ones preempt the others.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if [[ ${1:-} != --inside ]]; then exec unshare --net "$0" --inside "$@"; fi
shift

ip link set lo up
ip address add 127.0.0.2/8 dev lo # Name look-ups fail while 127.0.0.1 is the only address.
home=$(mktemp -d)
host=$(hostname -s)
daemons=()
stop() {
  scancel --signal=KILL --full --user=root 2>/dev/null || true
  scancel --user=root 2>/dev/null || true
  for _ in {1..100}; do [[ -n $(squeue --noheader 2>/dev/null) ]] && sleep 0.1; done
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$home"
}
trap stop EXIT

export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool-%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd-%n.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd-%n.log
TmpFS=$home/tmp-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
ReturnToService=0
MinJobAge=3600
NodeName=$host NodeAddr=127.0.0.1 Port=7000 CPUs=4
NodeName=n[1-3] NodeHostname=n[1-3] NodeAddr=127.0.0.1,127.0.0.1,127.0.0.1 Port=[7001-7003] CPUs=2
PartitionName=one Nodes=$host Default=YES GraceTime=20
PartitionName=one-urgent Nodes=$host PriorityTier=2 PreemptMode=OFF
PartitionName=many Nodes=n[1-3] GraceTime=20
PartitionName=many-urgent Nodes=n[1-3] PriorityTier=2 PreemptMode=OFF
CONF

mungekey --create --keyfile="$home/munge.key"
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" &>"$home/munged.log" &
daemons+=($!)
for _ in {1..100}; do [[ -S $home/munge.socket ]] || sleep 0.1; done
slurmctld -D &>/dev/null &
daemons+=($!)
for node in "$host" n1 n2 n3; do
  mkdir "$home/spool-$node" "$home/tmp-$node"
  PMIX_HOSTNAME=$node slurmd -D -N "$node" &>/dev/null &
  daemons+=($!)
done
for ((tries = 0; $(sinfo --noheader --Node --states=idle --format=%N | sort -u | wc -l) < 4; ++tries)); do
  if ((tries == 150)); then
    tail "$home"/*.log >&2
    exit 1
  fi
  sleep 0.2
done

export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1
"$@"
