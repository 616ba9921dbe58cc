configure_file(input: 'target_source.inc.in', output: 'target_source.inc',
  configuration: {'SOURCE': fs.read('target.c')})

probe_lib = static_library('probe',
  'arguments.cpp',
  'capture.cpp',
  'case.cpp',
  'cases/ddp_faults.cpp',
  'cases/extensions.cpp',
  'cases/framing.cpp',
  'cases/negotiation.cpp',
  'cases/operations.cpp',
  'cases/placement.cpp',
  'cases/rdmap_faults.cpp',
  'cases/setup.cpp',
  'link.cpp',
  'link_source.cpp',
  'peer.cpp',
  'report.cpp',
  'runner.cpp',
  'session.cpp',
  'survey.cpp',
  override_options: joined_for_quick_build,
  dependencies: [ddp_rdmap, trace])
probe = declare_dependency(sources: files('probe_command.cpp'), link_with: probe_lib, dependencies: ddp_rdmap)

executable('target', 'target.c', dependencies: [ibverbs, rdmacm])
