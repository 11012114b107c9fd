# The S3 servers that `./run test buckets` runs beside MinIO and Debian's Ceph.
name: shardkeep-servers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - seaweedfs=4.18
  - garage=2.2.0
