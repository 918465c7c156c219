// The page's addresses: `#` is home, and `#ID/TAB/ITEM` is a place in one compilation.
"use strict";

function addressOf(...parts) {
  return `#${parts.map(encodeURIComponent).join("/")}`;
}

function currentPlace() {
  const [id, tab, item = ""] = location.hash.slice(1).split("/");
  // Unlike decodeURIComponent, this takes a mistyped escape without throwing.
  return { id: encodeURIComponent(id), tab, item: new URLSearchParams(`item=${item}`).get("item") };
}
