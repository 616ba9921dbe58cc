trace_lib = static_library('trace',
  'file.cpp',
  'headers.cpp',
  'pcapng.cpp',
  'recorder.cpp',
  dependencies: core)

trace = declare_dependency(link_with: trace_lib, dependencies: core)
