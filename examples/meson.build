# tests/examples runs them.
example_support = static_library('example_support', 'loopback.c', dependencies: [ibverbs, rdmacm])
foreach name : ['fast_registration', 'iova', 'large_registration', 'selective_signaling', 'srq_resize']
  executable(name, name + '.c', link_with: example_support, dependencies: [rdmacm, weftdv])
endforeach
