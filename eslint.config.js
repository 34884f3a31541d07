import js from '@eslint/js'
import globals from 'globals'

export default [
  { ignores: ['.tools/', '**/.venv*/', 'internal/client/console/web/vendor/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: 'error', 'prefer-const': 'error' } },
  { files: ['internal/client/console/web/**', 'e2e/js/console/**'], languageOptions: { globals: globals.browser } },
]
