# shellcheck shell=bash
# What the tests on several hosts share: a small run, and checks of it. Source it after isolate.

export PATH=${root:?}/build/bin:$PATH
cd "${work:?}" || exit
seq 40000 >corpus.txt

# It goes on until it is stopped, and its dropout and carried state must survive each stop.
# shellcheck disable=SC2034
run_flags=(--data_file corpus.txt --device cpu --threads 1 --hidden_size 16 --batch_size 19
  --dropout 0.2 --num_epochs 1000000 --save_every 10)

passed() { printf '%4d s  %s\n' "$SECONDS" "$*"; }

# latest_step RUN
latest_step() {
  local saved latest=0
  for saved in "$1"/save_model/model-*; do
    if [[ ${saved##*-} =~ ^[0-9]+$ ]] && ((${saved##*-} > latest)); then latest=${saved##*-}; fi
  done
  echo "$latest"
}

# is_past RUN STEP
is_past() { (($(latest_step "$1") > $2)); }

# expect_count TIMES TEXT FILE
expect_count() {
  local found
  found=$(grep --text --count --fixed-strings -- "$2" "$3") || true
  ((found == $1)) || fail "$3 has \"$2\" $found times, not $1"
}

# expect_same_bits RUN RUN
expect_same_bits() {
  (($(latest_step "$1") == $(latest_step "$2"))) || fail "$1 and $2 end at different steps"
  cairnn ckpt diff "$1" "$2" >diff.log 2>&1 || fail "$1 and $2 differ"
}

replicas() { pgrep --exact --runstates R,S,D,T cairnn; }
