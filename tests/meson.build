gtest = [dependency('gtest', main: true), dependency('gmock')]

subdir('core')
subdir('mpa')
subdir('ddp_rdmap')
subdir('transport')
