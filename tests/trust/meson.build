executable('leaver', 'leaver.c', soak_support,
  c_args: '-D_GNU_SOURCE', include_directories: root_include, dependencies: [rdmacm, ibverbs])
executable('scenarios', 'data_path.c', 'descriptors.c', 'inheritance.c', 'memory.c', 'pair.c', 'process.c',
  'released.c', 'released_heap.c', soak_support,
  c_args: '-D_GNU_SOURCE', include_directories: root_include, dependencies: [rdmacm, ibverbs, threads, weftdv])
shared_module('buffer', 'library.c')
