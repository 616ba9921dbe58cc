executable('parse_iwarp', 'parse_iwarp.cpp', dependencies: ddp_rdmap)
