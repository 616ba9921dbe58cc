executable('leaver', 'leaver.c', soak_support,
  c_args: '-D_GNU_SOURCE', include_directories: root_include, dependencies: [rdmacm, ibverbs])
executable('scenarios', 'data_path.c', 'descriptors.c', 'inheritance.c', 'memory.c', 'pair.c', 'process.c',
  'released.c', soak_support,
  c_args: '-D_GNU_SOURCE', include_directories: root_include, dependencies: [rdmacm, ibverbs, threads, weftdv])
shared_module('buffer', 'library.c')

# ThreadSanitizer's provider. Only the queues and the files where threads meet are compiled again, and the
# linker takes the rest from the ordinary build. Copies are intercepted everywhere.
if get_option('b_sanitize') == 'none'
  tsan_args = ['-fsanitize=thread', '-O0', '-g1']
  shared_module('weft-tsan-rdmav34',
    '../../core/completion_queue.cpp',
    '../../core/memory_table.cpp',
    '../../core/queue_pair.cpp',
    '../../core/receive_queue.cpp',
    '../../provider/driver.cpp',
    '../../provider/engine/channel.cpp',
    '../../provider/engine/mutex.cpp',
    '../../provider/engine/reading.cpp',
    '../../provider/engine/shard.cpp',
    '../../provider/engine/stand_in.cpp',
    '../../provider/verbs/context.cpp',
    '../../provider/verbs/cq.cpp',
    '../../provider/verbs/events.cpp',
    '../../provider/verbs/memory.cpp',
    '../../provider/verbs/posting.cpp',
    '../../provider/verbs/srq.cpp',
    '../../transport/sockets/epoll_watcher.cpp',
    '../../transport/sockets/reactor.cpp',
    '../../transport/sockets/tcp_stream.cpp',
    '../../transport/sockets/uring_watcher.cpp',
    cpp_args: tsan_args,
    include_directories: weftdv_include,
    link_with: static_library('provider_objects', objects: provider.extract_all_objects(recursive: false)),
    dependencies: provider_dependencies,
    link_args: ['-fsanitize=thread', '-Wl,--version-script=' + meson.project_source_root() / 'provider/provider.map'])
  executable('soak_mixed_tsan', soak_mixed, soak_support,
    c_args: ['-fsanitize=thread', '-g1'], link_args: '-fsanitize=thread', dependencies: [rdmacm, ibverbs, threads])
endif
