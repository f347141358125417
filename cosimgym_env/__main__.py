from cosimgym_env.cli import main

raise SystemExit(main())
