trace_sources = files(
  'file.cpp',
  'headers.cpp',
  'pcapng.cpp',
  'recorder.cpp')
trace_lib = static_library('trace', trace_sources,
  override_options: joined,
  dependencies: core)

trace = declare_dependency(link_with: trace_lib, dependencies: core)
