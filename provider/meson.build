weftdv_include = include_directories('include')
private_dir = get_option('libdir') / 'weft'

# It is loaded into every process under `weft run`, so it needs nothing but libc.
shim = shared_module('weft-shim',
  '../core/memory/registered_pages.cpp',
  'shim/descriptors.cpp',
  'shim/exit_and_exec.cpp',
  'shim/heap.cpp',
  'shim/kept_blocks.cpp',
  'shim/last_thread.cpp',
  'shim/lifetimes.cpp',
  'shim/mappings.cpp',
  'shim/maps.cpp',
  'shim/modules.cpp',
  'shim/netlink.cpp',
  'shim/paths.cpp',
  'shim/polling.cpp',
  'shim/truncation.cpp',
  include_directories: root_include,
  dependencies: libc,
  cpp_args: ['-fno-rtti', '-fno-exceptions', '-fasynchronous-unwind-tables'],
  link_args: ['-Wl,-z,now', '-Wl,--no-undefined'],
  # A sanitizer's runtime calls free and mmap before it is ready for instrumented code.
  override_options: joined + ['b_sanitize=none'],
  install: true,
  install_dir: private_dir)

# The provider needs only these.
shared_sources = files('host/host_changes.cpp', 'host/ledger.cpp', 'host/port_counters.cpp',
  'host/private_directory.cpp')
host_lib = static_library('host', shared_sources,
  'host/device_list.cpp',
  'host/nldev.cpp',
  'host/resources.cpp',
  'host/stat_source.cpp',
  'host/sysfs_tree.cpp',
  override_options: joined + ['optimization=1'],
  dependencies: core)
host = declare_dependency(link_with: host_lib, dependencies: core)
shared_module('weft-host', 'host/module.cpp',
  dependencies: [host, threads],
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'host/host.map', '-Wl,-z,nodelete'],
  link_depends: 'host/host.map',
  install: true,
  install_dir: private_dir)

# Apart, because librdmacm's header cannot be read together with the kernel's.
cm_id_lib = static_library('cm_id', 'abi/cm_id.cpp', include_directories: root_include,
  dependencies: [fmt, verbs_headers])

# --check loads the library itself, if it is there.
libdw_headers = dependency('libdw').partial_dependency(compile_args: true, includes: true)

provider_sources = shared_sources + files(
  'abi/layout.cpp',
  'abi/library.cpp',
  'assembly.cpp',
  'automatic/automatic.cpp',
  'check/backtrace.cpp',
  'check/buffer_rules.cpp',
  'check/check.cpp',
  'check/key_rules.cpp',
  'check/object_rules.cpp',
  'check/queue_rules.cpp',
  'check/reporter.cpp',
  'check/tracker.cpp',
  'cm/addressing.cpp',
  'cm/commands.cpp',
  'cm/id.cpp',
  'cm/inheritance.cpp',
  'cm/other_protocol.cpp',
  'driver.cpp',
  'engine/adapters.cpp',
  'engine/channel.cpp',
  'engine/device.cpp',
  'engine/event_wait.cpp',
  'engine/oom_reserve.cpp',
  'engine/shutdown.cpp',
  'engine/thread_turn.cpp',
  'engine/worker.cpp',
  'engine/worker_mutex.cpp',
  'engine/worker_pool.cpp',
  'exit_report.cpp',
  'fault/faults.cpp',
  'fault/faulty_roce_port.cpp',
  'fault/faulty_stream.cpp',
  'fault/injector.cpp',
  'fault/slow_link.cpp',
  'fault/slow_roce_port.cpp',
  'fault/slow_stream.cpp',
  'iwarp/connection.cpp',
  'iwarp/connector.cpp',
  'iwarp/iwarp.cpp',
  'iwarp/listener.cpp',
  'iwarp/mpa_initiator.cpp',
  'iwarp/port_mapper.cpp',
  'iwarp/qp.cpp',
  'roce/connector.cpp',
  'roce/gids.cpp',
  'roce/groups.cpp',
  'roce/keepalive.cpp',
  'roce/qp.cpp',
  'roce/roce.cpp',
  'roce/services.cpp',
  'roce/shared_window.cpp',
  'roce/stack.cpp',
  'stat/collect.cpp',
  'stat/publish.cpp',
  'trace/mpa_frames.cpp',
  'trace/posts.cpp',
  'trace/qp_directory.cpp',
  'trace/traced_roce_port.cpp',
  'trace/traced_stream.cpp',
  'trace/traced_transport.cpp',
  'trace/tracer.cpp',
  'verbs/builder.cpp',
  'verbs/context.cpp',
  'verbs/cq.cpp',
  'verbs/datagrams.cpp',
  'verbs/domains.cpp',
  'verbs/events.cpp',
  'verbs/gid_queries.cpp',
  'verbs/memory.cpp',
  'verbs/posting.cpp',
  'verbs/qp.cpp',
  'verbs/queries.cpp',
  'verbs/srq.cpp',
  'verbs/staging.cpp',
  'verbs/strict.cpp')
# It exports nothing, and is never unloaded because its thread never ends. Binding a symbol at its first call
# would take kilobytes of the caller's stack.
provider_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'provider.map', '-Wl,-z,nodelete',
  '-Wl,-z,now']
provider = shared_module('weft', provider_sources,
  override_options: joined,
  # Otherwise a thread's first verb allocates its few thread-local bytes, and aborts if memory has run out.
  cpp_args: '-ftls-model=initial-exec',
  include_directories: weftdv_include,
  link_with: cm_id_lib,
  dependencies: [ddp_rdmap, libdw_headers, roce, trace, transport, threads],
  link_args: provider_link_args + (get_option('b_lundef') ? ['-Wl,--no-undefined'] : []),
  link_depends: 'provider.map',
  install: true,
  install_dir: private_dir)

install_data('weft.supp', install_dir: get_option('datadir') / 'weft')

# The shim loads the provider. If it could not, libibverbs looks for one with its private ABI number in the name.
provider_links = []
foreach number : ['34', '57', '59', '64', '65']
  name = 'libweft-rdmav@0@.so'.format(number)
  provider_links += custom_target(name,
    output: name,
    command: ['ln', '-sf', 'libweft.so', '@OUTPUT@'],
    depends: provider,
    build_by_default: true)
  install_symlink(name, pointing_to: 'libweft.so', install_dir: private_dir)
endforeach

weftdv_lib = shared_library('weftdv',
  'weftdv/weftdv.cpp',
  include_directories: [root_include, weftdv_include],
  dependencies: verbs_headers,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'weftdv/weftdv.map',
  link_depends: 'weftdv/weftdv.map',
  version: '1.0.0',
  install: true)

weftdv = declare_dependency(link_with: weftdv_lib, include_directories: weftdv_include, dependencies: ibverbs)
install_headers('include/infiniband/weftdv.h', subdir: 'infiniband')
import('pkgconfig').generate(weftdv_lib,
  description: 'Fast registration and other extensions of the weft RDMA device',
  requires: 'libibverbs')
install_man(
  'weftdv/man/weftdv.7',
  'weftdv/man/weftdv_alloc_mr.3',
  'weftdv/man/weftdv_fastreg_init_dma.3',
  'weftdv/man/weftdv_fastreg_init_va.3',
  'weftdv/man/weftdv_is_supported.3',
  'weftdv/man/weftdv_max_transfer.3',
  'weftdv/man/weftdv_query_device.3')
