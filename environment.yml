# The environment that ./run creates in .env.
name: shardkeep
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - cxx-compiler=2.0.0
  - gxx=15.3.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  # Libraries
  - openmpi=5.0.11
  - hdf5=1.14.6=mpi_openmpi*
  - pytorch=2.14.1=cpu*
  - fmt=12.1.0
  - spdlog=1.17.0
  - nlohmann_json=3.12.0
  - xxhash=0.8.3
  - cli11=2.7.2
  - indicators=2.3
  - plplot=5.15.0
  - aws-sdk-cpp=1.11.833
  # The Python package
  - nanobind=2.12.0
  - scikit-build-core=1.1.1
  - pip=26.2.1
  # Tests
  - catch2=3.16.0
  - python=3.13.16
  - numpy=2.5.4
  - h5py=3.16.0=mpi_openmpi*
  - mpi4py=4.1.2
  - pytest=9.1.1
  - python-xxhash=3.6.0
  - minio-server=2025.01.20.14.49.07
  - rclone=1.73.3
  - networkx=3.7
  - safetensors=0.7.0
  - transformers=5.9.0
  - clangxx=22.1.0
  - compiler-rt=22.1.0
  # Linters
  - clang-tools=22.1.0
  - shellcheck=0.11.0
  - ruff=0.16.9
  - mypy=1.20.0
