// Reads the schema `app` with node-postgres, and goes on after a refusal.
const { Client } = require("pg");

(async () => {
  const db = new Client({ connectionString: process.env.ORDERS_URL });
  await db.connect();
  const code = await db.query("delete from orders where id = $1", [1]).catch((error) => error.code);
  const named = { name: "item", text: "select name from app.items where id = any($1)" };
  await db.query(named, [[2]]);
  const { rows } = await db.query(named, [[1]]);
  const results = await db.query("begin; select 1; commit");
  console.log(rows[0].name, String(results.length), code);
  await db.end();
})();
