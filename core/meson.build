core_sources = files(
  'address.cpp',
  'address_space.cpp',
  'bells.cpp',
  'completion_queue.cpp',
  'gid_table.cpp',
  'log.cpp',
  'memory_table.cpp',
  'page_watch.cpp',
  'phrases.cpp',
  'queue_pair.cpp',
  'random.cpp',
  'receive_queue.cpp',
  'region_index.cpp',
  'registered_pages.cpp',
  'quantity.cpp',
  'setting_kinds.cpp',
  'setting_table.cpp',
  'setting_variables.cpp',
  'snapshot.cpp',
  'spelling.cpp',
  cxx.get_id() == 'clang' and fmt.version().version_compare('<10') ? ['fmt_for_clang.cpp'] : [])
core_lib = static_library('core', core_sources,
  include_directories: root_include,
  dependencies: [fmt, verbs_headers])

core = declare_dependency(link_with: core_lib, include_directories: root_include,
  dependencies: [fmt, verbs_headers])
