const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["target", "web"] },
  js.configs.recommended,
  { languageOptions: { sourceType: "commonjs", globals: globals.node } },
  {
    files: ["profile/**", "profctl/**"],
    languageOptions: { sourceType: "script", globals: { ...globals.browser, CHARACTER_WIDTH: "readonly" } },
  },
];
