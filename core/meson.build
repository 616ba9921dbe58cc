core_sources = files(
  'base/deferred_wakeups.cpp',
  'base/log.cpp',
  'base/phrases.cpp',
  'base/random.cpp',
  'memory/address_space.cpp',
  'memory/memory_table.cpp',
  'memory/page_watch.cpp',
  'memory/region_index.cpp',
  'memory/registered_pages.cpp',
  'network/address.cpp',
  'network/gid_table.cpp',
  'queues/completion_queue.cpp',
  'queues/queue_pair.cpp',
  'queues/receive_queue.cpp',
  'queues/snapshot.cpp',
  'settings/quantity.cpp',
  'settings/setting_kinds.cpp',
  'settings/setting_table.cpp',
  'settings/setting_variables.cpp',
  'settings/spelling.cpp',
  cxx.get_id() == 'clang' and fmt.version().version_compare('<10') ? ['base/fmt_for_clang.cpp'] : [])
core_lib = static_library('core', core_sources,
  override_options: joined,
  include_directories: root_include,
  dependencies: [fmt, verbs_headers])

core = declare_dependency(link_with: core_lib, include_directories: root_include,
  dependencies: [fmt, verbs_headers])
