# tests/examples runs them.
example_support = static_library('example_support', 'loopback.c', dependencies: [ibverbs, rdmacm])
foreach name : ['fast_registration', 'iova', 'large_registration', 'selective_signaling', 'srq_resize']
  executable(name, name + '.c', link_with: example_support, dependencies: [rdmacm, weftdv])
endforeach

# Students build these with course/Makefile. Here they meet the project's warnings and its linter.
static_library('course_programs',
  'course/completions.c', 'course/lesson.c', 'course/one_io.c', 'course/one_send.c', 'course/placement.c',
  'course/reads.c', 'course/roce_write.c',
  dependencies: [ibverbs, weftdv])

# tests/lab runs these against Linux's own servers.
storage_client = static_library('storage_client', 'storage_client.c', dependencies: [rdmacm, weftdv])
foreach name : ['nfs_rdma', 'nvme_rdma']
  executable(name, name + '.c', link_with: [storage_client, example_support], dependencies: [rdmacm, weftdv])
endforeach

# docs/testing.md uses these, and tests/cluster runs them.
foreach name : ['early_connect', 'failover', 'late_arm', 'reused_buffer']
  executable(name, 'testing' / name + '.c', link_with: example_support, dependencies: [ibverbs, rdmacm, threads])
endforeach
