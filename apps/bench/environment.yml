# The environment that `./run bench` creates in .build/peers. ADIOS2 needs other libraries than ours.
name: shardkeep-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - adios2=2.12.1=mpi_openmpi*
  - matplotlib-base=3.10
  - mpi4py
  - python-xxhash
  - strace=7.2
